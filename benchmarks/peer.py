"""Time disent on the same workload. This script runs under another interpreter, and does not import vecstudy."""

import sys
import time
from importlib.metadata import version

import numpy as np
import torch
from disent.dataset import DisentDataset
from disent.dataset.data import ArrayGroundTruthData
from disent.frameworks.vae import BetaTcVae
from disent.metrics import metric_dci, metric_factor_vae, metric_mig
from disent.model import AutoEncoder, DisentDecoder, DisentEncoder
from torch import nn

inputs, step_count = np.load(sys.argv[1]), int(sys.argv[2])
torch.set_num_threads(1)


class Encoder(DisentEncoder):
    """The desktop profile's networks."""

    def __init__(self):
        super().__init__((3, 32, 32), 10, 2)
        layers = [nn.Conv2d(3, 16, 4, 2, 1), nn.Conv2d(16, 32, 4, 2, 1), nn.Conv2d(32, 32, 2, 2)]
        head = [nn.Flatten(), nn.Linear(512, 128), nn.ReLU(), nn.Linear(128, 20)]
        self.net = nn.Sequential(*(module for layer in layers for module in (layer, nn.ReLU())), *head)

    def encode(self, x):
        return self.net(x)


class Decoder(DisentDecoder):
    def __init__(self):
        super().__init__((3, 32, 32), 10)
        stem = [nn.Linear(10, 128), nn.ReLU(), nn.Linear(128, 512), nn.Unflatten(1, (32, 4, 4))]
        layers = [
            nn.ConvTranspose2d(in_channels, out_channels, 4, 2, 1)
            for in_channels, out_channels in ((32, 32), (32, 16), (16, 3))
        ]
        self.net = nn.Sequential(*stem, *(module for layer in layers for module in (nn.ReLU(), layer)))

    def decode(self, z):
        return self.net(z)


# Call disent's training step directly: Lightning's trainer and a data loader would only add overhead.
model = BetaTcVae(AutoEncoder(Encoder(), Decoder()), BetaTcVae.cfg(beta=10, recon_loss="bce"))
optimizer = torch.optim.Adam(model.parameters(), 2e-3)
images = torch.from_numpy(inputs["images"]).permute(0, 3, 1, 2).contiguous()
for step in range(550):
    if step == 50:
        start = time.process_time()
    x = (images[torch.randint(len(images), (32,))] / 255,)
    optimizer.zero_grad()
    model.do_training_step({"x": x, "x_targ": x}, step).backward()
    optimizer.step()
print(f"\n## disent {version('disent')} on torch {torch.__version__}\n")
rate = 500 / (time.process_time() - start)
print(
    f"beta-TCVAE, D = 1: {rate:.0f} steps per CPU second, "
    f"so {step_count / rate / 60:.1f} CPU minutes for {step_count:,} steps"
)

# disent's metrics require a complete factor grid. Each "image" is its row's code, so the timing excludes encoding.
factor_names = tuple("abcdef")
data = ArrayGroundTruthData(
    inputs["grid"][:, None, :, None], factor_names, tuple(inputs["sizes"]), array_chn_is_last=True
)
dataset = DisentDataset(data, transform=torch.from_numpy)
for name, metric in {"MIG": metric_mig, "FactorVAE score": metric_factor_vae, "DCI": metric_dci}.items():
    start = time.process_time()
    scores = metric(dataset, lambda x: x.flatten(1))
    print(
        f"{name}: {time.process_time() - start:.1f} CPU seconds",
        {key: round(float(value), 3) for key, value in scores.items()},
    )

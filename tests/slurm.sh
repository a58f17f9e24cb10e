#!/usr/bin/env bash
# Run a one-node Slurm cluster on loopback, with all of its state in the folder $1, until this script is terminated.
# Needs root and Debian's slurmctld, slurmd, slurm-client and munge. Clients need SLURM_CONF=$1/slurm.conf.
set -euo pipefail
if [ $# = 1 ]; then  # in a namespace of its own, because Slurm listens on the address of its host's name
  exec unshare --uts bash -c 'hostname localhost && exec bash "$@"' - "$0" "$1" inside
fi
dir=$1
exec > "$dir/daemons.log" 2>&1
read -r controller node < <(python3 -c '
import socket
sockets = [socket.create_server(("127.0.0.1", 0)) for _ in range(2)]
print(*(s.getsockname()[1] for s in sockets))')
mkdir -p "$dir/state" "$dir/spool"
head -c 1024 /dev/urandom > "$dir/munge.key"
chmod 600 "$dir/munge.key"
cat > "$dir/slurm.conf" <<CONF
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
SlurmctldPort=$controller
SlurmdPort=$node
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser=root
AuthType=auth/munge
AuthInfo=socket=$dir/munge.socket,cred_expire=10
StateSaveLocation=$dir/state
SlurmdSpoolDir=$dir/spool
SlurmctldPidFile=$dir/slurmctld.pid
SlurmdPidFile=$dir/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=sched_interval=1,batch_sched_delay=0
SlurmdParameters=config_overrides
ReturnToService=2
KillWait=2
NodeName=localhost NodeAddr=127.0.0.1 CPUs=2 RealMemory=16000
PartitionName=test Nodes=localhost Default=YES State=UP
CONF
export SLURM_CONF=$dir/slurm.conf PATH=$PATH:/usr/sbin
# After a job was killed, slurmd may wait for its step for ever. So end whatever else is in the namespace.
trap 'kill -KILL $(pgrep --ns $$ --nslist uts | grep -vx $$)' EXIT
munged --foreground --force --socket="$dir/munge.socket" --key-file="$dir/munge.key" \
  --pid-file="$dir/munged.pid" --seed-file="$dir/munge.seed" &
until [ -S "$dir/munge.socket" ]; do sleep 0.1; done
slurmctld -D &
slurmd -D -N localhost &
wait

# The PDF's sections, and the parts of the book that fill them. A part is PAGE#ID for a finding, a figure or a table, and
# PAGE#HEADING for the prose under a heading. `:0,2` picks some of that prose's blocks.
- typst: "#heading(numbering: none)[Abstract]"
- parts: [index#abstract, index#result]
- heading: Introduction
  parts: ["introduction#introduction", "introduction#what-this-book-does:0"]
- heading: Related work
  parts: [background#related-work]
- heading: Method
- {heading: Models, level: 2}
- parts:
    - background#a-penalty-tcvae-and-factorvae:0,1,2,3,4
    - background#an-architecture-sae-and-vct:0,1
    - method#from-scalars-to-vectors
    - method#the-posterior:0,1
    - method#in-short
- {heading: Data and training, level: 2}
- parts: ["protocol#data", "protocol#splits:0", "protocol#the-desktop-profile"]
- {heading: Scores, level: 2}
- parts: ["protocol#disentanglement:0,1", protocol#generalisation, "protocol#missed-factors:0", "protocol#scorings:0"]
- {heading: Intervals, level: 2}
- parts: ["protocol#differences:0", "protocol#the-amended-rule:0"]
- heading: Results
- {heading: "Do vectors raise the paper's scores?", level: 2}
- parts:
    - main_comparison#finding-vectors-raise-the-paper-s-generalisation-scores
    - main_comparison#finding-sae-is-still-open
    - main_comparison#finding-the-fresh-splits-agree-so-far
    - main_comparison#table-1-shapes3d-replica
    - main_comparison#effects-table
    - vector_size#finding-longer-vectors-generalise-better-and-disentangle-no-better
    - vector_size#figure-2
- {heading: "How much of the gain needs vector training?", level: 2}
- parts:
    - controls#finding-plain-pca-of-the-pixels-does-about-as-well
    - controls#pca-effects
    - controls#a-pretrained-encoder
    - controls#finding-a-pretrained-encoder-gets-much-of-the-gain-in-r-and-none-in-acc
    - controls#pretrained
    - model_checks#finding-on-shapes3d-the-gap-precedes-training-in-the-vaes-and-vct
    - model_checks#curves-shapes3d-replica
    - main_comparison#finding-scalars-hold-the-geometry-too-but-along-curves
    - main_comparison#trees
    - ideal_representations#the-vector-or-the-straight-line
    - ideal_representations#finding-fixed-curves-give-scalar-vct-most-of-its-twin-s-gain
    - ideal_representations#splines
    - controls#finding-the-gain-does-not-need-the-weaker-prior
- {heading: "Does any model compose?", level: 2}
- parts:
    - composition#does-anything-compose
    - composition#finding-no-model-of-ours-reliably-reads-a-known-shape-in-a-new-combination
    - composition#region-shape-cube-and-scale-4
    - composition#region-floor-hue-5-and-wall-hue-5
    - composition#finding-pretrained-encoders-also-lose-accuracy-in-a-held-out-region
    - composition#finding-the-splits-of-earlier-work-agree
- {heading: "What do vectors cost?", level: 2}
- parts:
    - inside_units#what-a-unit-holds-and-what-it-steers
    - inside_units#finding-vectors-cost-two-families-their-disentanglement-vct-keeps-it
    - inside_units#scores-shapes3d-replica
    - inside_units#do-other-scores-agree
    - inside_units#finding-by-infomec-too-vectors-cost-the-two-vaes
    - inside_units#infomec-shapes3d-replica
    - inside_units#finding-read-infom-with-care
    - gamma_correlation#finding-we-cannot-tell-whether-better-disentangled-runs-generalise-better
- heading: Limits
  parts: [conclusion#progress, conclusion#limits]
- heading: Conclusion
  parts:
    - conclusion#finding-the-paper-s-effect-is-real-but-it-says-more-about-the-readout-than-about-composition
    - conclusion#finding-five-of-the-paper-s-claims-do-not-hold-here
    - conclusion#three-habits
- typst: |
    #text(size: 9pt, bibliography("references.bib", title: "References", style: "harvard-cite-them-right"))
    #pagebreak()
    #set heading(numbering: "A")
    #counter(heading).update(0)
- heading: Verdicts on the paper's claims
  parts: [claims#what-the-verdicts-mean, claims#verdict-table]
- heading: Amendments to the rule
  parts: ["protocol#the-amended-rule:1"]
- heading: Our predictions
  parts: [protocol#predictions, claims#predictions]
- heading: The paper's other experiments
  parts:
    - gamma_correlation#method
    - gamma_correlation#figure-4
    - gamma_correlation#finding-a-stronger-penalty-does-not-clean-up-vector-units
    - gamma_correlation#figure-3
    - ideal_representations#method
    - ideal_representations#finding-a-linear-widening-gains-nothing-as-the-paper-says
    - ideal_representations#table-2a
    - ideal_representations#table-2b
- heading: Table 1 on the other datasets
  parts: [main_comparison#table-1-cars3d, main_comparison#table-1-mpi3d-replica]
- heading: Profiles
  parts: ["protocol#profiles:0,1"]
- heading: Departures from the paper
  parts: [departures#departures]

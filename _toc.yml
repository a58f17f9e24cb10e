format: jb-book
root: index
parts:
  - caption: The idea
    chapters:
      - file: introduction
      - file: background
      - file: method
      - file: protocol
      - file: power
  - caption: The paper's experiments
    chapters:
      - file: main_comparison
      - file: model_checks
      - file: vector_size
      - file: gamma_correlation
      - file: ideal_representations
  - caption: What holds
    chapters:
      - file: inside_units
      - file: controls
      - file: composition
      - file: sound_training
      - file: replica
      - file: claims
      - file: explore
      - file: conclusion
  - caption: Use it yourself
    chapters:
      - file: install
      - file: ablation
      - file: teachers
  - caption: Walkthroughs
    chapters:
      - file: factors
      - file: scalar_to_vector
      - file: total_correlation
      - file: metrics
      - file: structure
      - file: stacking
  - caption: Reference
    chapters:
      - file: glossary
      - file: api
      - file: departures
      - file: status
      - file: references

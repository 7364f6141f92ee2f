site_name: hrljax
site_description: Hierarchical reinforcement learning with options in finite-horizon tabular MDPs
strict: true
use_directory_urls: false # so that site/index.html opens with no server
exclude_docs: "*.py"
hooks: [docs/hooks.py] # adds the README, the notebooks and the API reference

# With these settings the pages load nothing from another host.
theme:
  name: readthedocs
  highlightjs: false
  navigation_depth: 2
extra_css: [extra.css]

markdown_extensions:
  - toc: { permalink: true }
  - pymdownx.highlight: { noclasses: true }
  - pymdownx.superfences

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            # One entry may describe several arguments.
            docstring_options: { warn_missing_types: false, warn_unknown_params: false }
            docstring_section_style: list
            # Members that only the library calls. They are private, and may change.
            filters:
              - "!^_"
              - "!^(unchecked|with_fields|check|check_undiscounted|doubts|q_by_option)$"
              - "!^(acting|stopping|num_clocks|longest_duration|hides_actions|only_actions|made)$"
              - "!^(expectation|push|merged|per_outcome|listing|covers_any_choice|backup)$"
              - "!^(kept_if|usable_actions|actions_used)$"
              - "!^(by_row|noting|relabelled|origin|arrival|model_config|counts|run|last)$"
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_heading: true
            show_root_full_path: false
            show_source: false

nav:
  - Start: index.md
  - Tutorials:
      - A first study: tutorials/first-study.md
      - From a CSV to a decision: tutorials/csv-to-decision.md
      - Your learner against ours: tutorials/own-learner.md
      - "Notebook: options": notebooks/options.md
      - "Notebook: offline bounds": notebooks/offline.md
      - "Notebook: online regret": notebooks/online.md
      - "Notebook: logs and discovery": notebooks/logs.md
  - Guides:
      - Running a study: studies.md
      - Do options help, and why?: explain.md
      - Learning from a log: logs.md
      - Learning offline: offline.md
      - Learning online: online.md
      - Discounted problems: discounted.md
      - Estimating a policy's value: estimators.md
      - Finding options: discovery.md
      - Your own learner: own-learner.md
      - Models from other libraries: outside-models.md
      - Studies at scale: scale.md
  - Reference:
      - Glossary: glossary.md
      - The model: model.md
      - Built-in problems: problems.md
      - Studies: study-reference.md
      - Explain: explain-reference.md
      - Log and policy files: reading-logs.md
      - Model formats: model-formats.md
      - Offline learners: offline-reference.md
      - Online learners: online-reference.md
      - What a learner is given: learner-reference.md
      - Limits: limits.md
      - Native routines: native.md
  - Mathematics and findings:
      - The papers, claim by claim: papers.md
      - Why the certificates hold: certificates.md
      - Bounds by replay: replay.md
      - How logs are analysed: log-methods.md
      - Offline theory: offline-theory.md
      - Offline results: offline-results.md
      - The atlas: atlas.md
      - Online results: online-results.md
      - Discounted results: discounted-results.md
      - Estimator results: estimator-results.md
      - Discovery results: discovery-results.md
      - ICU-Sepsis: sepsis.md
      - Speed: speed.md
      - GPUs: gpu.md
  - Contributing:
      - Architecture: architecture.md
      - Extending the library: extending.md
      - Checks and compatibility: contributing.md

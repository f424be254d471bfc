site_name: minidgl
site_description: Message passing on graphs with DGL's API
use_directory_urls: false  # so that the built site opens from disk
theme:
  name: material
  font: false
  features: [navigation.sections, navigation.footer, content.code.copy]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            show_root_heading: true
            show_source: false
            separate_signature: true
            inherited_members: true
            heading_level: 3
            show_root_full_path: false
            show_symbol_type_toc: false
            merge_init_into_class: true
            show_bases: false
            extensions: [docs/hooks/doctests.py]
markdown_extensions:
  - admonition
  - attr_list
  - tables
  - toc: {permalink: true}
  - pymdownx.details
  - pymdownx.highlight
  - pymdownx.superfences
  - pymdownx.snippets: {check_paths: true, dedent_subsections: true}
hooks: [docs/hooks/course.py]
exclude_docs: hooks/
watch: [course, minidgl]
nav:
  - Tour: index.md
  - Using it:
      - Graphs: graphs.md
      - Message passing: message-passing.md
      - Custom functions: custom-functions.md
      - From formula to code: layers.md
      - More layers: layer-library.md
      - Data sets and examples: data.md
      - Files and tables: files.md
      - Large graphs: scaling.md
      - With the rest of torch: torch.md
      - GPUs: gpu.md
      - Porting from DGL: porting.md
      - Teaching tools: teaching.md
  - Course:
      - About the course: course/index.md
      - course/01_graphs.md
      - course/02_algorithms.md
      - course/03_gcn.md
      - course/04_smoothing.md
      - course/05_sgc.md
      - course/06_attention.md
      - course/07_cost.md
      - course/08_engine.md
      - course/09_sampling.md
      - course/solutions.md
  - Inside:
      - Performance: performance.md
      - Architecture: architecture.md
  - Reference:
      - api/graph.md
      - api/functions.md
      - api/ops.md
      - api/nn.md
      - api/more.md

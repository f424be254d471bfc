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
markdown_extensions:
  - admonition
  - attr_list
  - tables
  - toc: {permalink: true}
  - pymdownx.highlight
  - pymdownx.superfences
  - pymdownx.snippets: {check_paths: true, dedent_subsections: true}

# The site's appearance. pages.py adds the navigation, and paths are relative to build/docs.
site_name: inlay
docs_dir: pages
site_dir: site
use_directory_urls: false

theme:
  font: false
  icon: {logo: material/view-grid}
  features: [content.code.copy, navigation.footer, navigation.tabs, search.highlight, toc.integrate]
  palette:
    - {media: "(prefers-color-scheme: light)", scheme: default}
    - {media: "(prefers-color-scheme: dark)", scheme: slate}
extra_css: [site.css]

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: {permalink: true}

validation:
  anchors: warn
  unrecognized_links: warn

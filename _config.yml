title: vduq
author: The vduq developers
copyright: "2026"
only_build_toc_files: true
exclude_patterns: [_build, .venv, "notebooks/*.py"]
# papermill alone executes the chapters.
execute: {execute_notebooks: "off"}
bibtex_bibfiles: [book/references.bib]
launch_buttons: {binderhub_url: ""}
sphinx:
  extra_extensions: [sphinx.ext.autodoc, sphinx.ext.napoleon, sphinx.ext.viewcode]
  recursive_update: true
  config:
    autodoc_member_order: bysource
    autodoc_typehints: none
    autodoc_inherit_docstrings: false
    napoleon_use_ivar: true
    bibtex_reference_style: author_year
    html_static_path: [book/_static]
    html_theme_options: {navbar_persistent: []}
    # A local copy of MathJax 3.2.2, so that the maths renders with no network.
    mathjax_path: tex-svg-full.js
    nb_merge_streams: true
    nitpick_ignore_regex: [["py:class", "torch\\..*|.*TableEncoder"]]

# `vecstudy book` stages the prose of book/ and the executed notebooks side by side, then builds them with this file.
title: Are vectors the key?
author: the vecstudy authors
copyright: "2027"
execute:
  execute_notebooks: "off"  # papermill has already run them
bibtex_bibfiles: [references.bib]
parse:
  myst_enable_extensions: [dollarmath, amsmath, colon_fence]
html:
  home_page_in_navbar: true
repository:
  url: ""  # book_theme.py adds the buttons, given `vecstudy book --repository`
sphinx:
  recursive_update: true
  extra_extensions: [sphinx.ext.autodoc, sphinx.ext.napoleon]
  local_extensions: {book_theme: .}
  config:
    html_static_path: [_static]
    mathjax_path: tex-svg-full.js
    bibtex_reference_style: author_year
    nb_merge_streams: true
    nb_code_prompt_show: Show the code
    nb_code_prompt_hide: Hide the code
    myst_heading_anchors: 3
    autodoc_typehints: none
    autodoc_member_order: bysource
    default_role: code
    napoleon_use_ivar: true
    napoleon_attr_annotations: false
    html_theme_options:
      navbar_persistent: []  # with the default, a phone cannot open the contents
      use_fullscreen_button: false

"""A Sphinx extension that removes the Thebe script and adds the Binder and repository buttons."""

from urllib.parse import quote


def update_page_context(app, pagename, templatename, context, doctree):
    # Thebe is unused, and its script throws an error on every page.
    context["script_files"] = [script for script in context["script_files"] if "thebe" not in str(vars(script)).lower()]

    # The theme's built-in buttons support only a few hosts, and expect .ipynb files in the repository.
    # Here, binder/postBuild generates the .ipynb files.
    repository = app.config.study_repository
    if repository and doctree is not None and "header_buttons" in context:
        has_code_cells = '"cell_type": "code"' in (app.srcdir / f"{pagename}.ipynb").read_text("utf-8")
        notebook_path = f"vecstudy-notebooks/{pagename if has_code_cells else 'index'}.ipynb"
        binder_url = (
            f"https://mybinder.org/v2/git/{quote(repository, safe='')}/HEAD?labpath={quote(notebook_path, safe='')}"
        )
        context["header_buttons"][:0] = [
            {
                "type": "link",
                "url": binder_url,
                "tooltip": "Launch on Binder",
                "icon": "fas fa-rocket",
                "label": "launch",
            },
            {"type": "link", "url": repository, "tooltip": "Repository", "icon": "fas fa-code-branch", "label": "code"},
        ]


def setup(app):
    app.add_config_value("study_repository", "", "html")
    app.connect("html-page-context", update_page_context, priority=900)

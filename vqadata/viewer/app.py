"""The Flask application: the list of rows, one row with its form, and the images."""

import secrets
from importlib.resources import files
from typing import Any

from flask import Flask, abort, redirect, render_template, request, url_for
from jinja2 import StrictUndefined
from werkzeug import Response
from werkzeug.exceptions import HTTPException

from vqadata.errors import InputError, VqadataError, format_count
from vqadata.report.formatting import truncate_text
from vqadata.viewer.browser import ALL, Card, DatasetBrowser
from vqadata.viewer.correction_store import build_record
from vqadata.viewer.images import ImageRenderer
from vqadata.viewer.row_index import MAX_FILTER_VALUES, RowQuery

HOST = "127.0.0.1"

_FILTER_PREFIX = "filter."
_IMAGE_SIDES = {"small": 480, "large": 2048}
_MAX_REQUEST_BYTES = 2**22
_SECURITY_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; "
    "img-src 'self' data:; connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


def create_app(browser: DatasetBrowser, name: str) -> Flask:
    """Return the application. `name` is the title of its pages."""
    app = Flask(__name__)
    # Checking the Host header stops a site whose domain resolves to the loopback address.
    app.config.update(
        TRUSTED_HOSTS=[HOST, "localhost"],
        MAX_CONTENT_LENGTH=_MAX_REQUEST_BYTES,
        MAX_FORM_MEMORY_SIZE=_MAX_REQUEST_BYTES,
    )
    images, form_token = ImageRenderer(browser.data), secrets.token_hex(16)
    app.jinja_options = {"undefined": StrictUndefined, "trim_blocks": True, "lstrip_blocks": True}
    app.jinja_env.filters |= {"format_count": format_count, "truncate_text": truncate_text}
    template_globals: dict[str, Any] = {
        "browser": browser,
        "name": name,
        "has_images": images.has_images,
        "max_filter_values": MAX_FILTER_VALUES,
        # Part of each image URL, so that a browser's cache never shows another dataset's image.
        "run_id": secrets.token_hex(4),
    }
    app.jinja_env.globals.update(template_globals)

    def read_requested_card() -> Card:
        question_id = request.args.get("id", "")
        return browser.read_card(question_id) or abort(404, f"There is no question_id {question_id!r}.")

    def render_row(card: Card, **values: Any) -> str:
        related = browser.list_related_rows(card)
        back = request.args.get("back", "")
        return render_template("row.html", card=card, related=related, token=form_token, back=back, **values)

    @app.get("/")
    def show_rows() -> Response:
        show = request.args.get("show", ALL)
        query = _parse_query(browser, show)
        page = browser.read_page(show, query, request.args.get("page", 1, type=int))
        parameters = {
            "q": query.search,
            "show": show,
            "sort": request.args.get("sort") if query.sort_column else "",
        }
        parameters |= {_FILTER_PREFIX + column: value for column, value in query.filters}
        html = render_template(
            "rows.html",
            page=page,
            show=show,
            parameters={key: value for key, value in parameters.items() if value},
            back=request.query_string.decode(errors="replace"),
        )
        response = Response(html, mimetype="text/html")
        response.call_on_close(browser.get_index(show).prepare_in_background)
        return response

    @app.get("/row")
    def show_row() -> str:
        return render_row(read_requested_card(), form={}, error=None)

    @app.post("/row")
    def save_row() -> Response | tuple[str, int]:
        has_token = secrets.compare_digest(request.form.get("token", "").encode(), form_token.encode())
        if not has_token or request.origin not in (None, f"http://{request.host}"):
            abort(
                403, "Nothing was saved: the form is not from this run of the viewer. Reload the row's page."
            )
        if browser.is_pool:
            abort(400, "The dataset has no questions to correct.")
        card, action = read_requested_card(), request.form.get("action")
        question_id = card.row["question_id"]
        try:
            record = None if action == "undo" else build_record(card.row, request.form, drop=action == "drop")
            browser.corrections.replace_record(question_id, record)
        except (VqadataError, OSError) as error:
            return render_row(card, form=request.form, error=f"Nothing was saved. {error}"), 400
        return redirect(url_for("show_row", id=question_id, back=request.args.get("back") or None), 303)

    @app.get("/image/<any(small, large):size>")
    def send_image(size: str) -> Response:
        try:
            content = images.render_jpeg(request.args.get("id", ""), _IMAGE_SIDES[size])
        except InputError as error:
            abort(404, str(error))
        if content is None:
            abort(404, "The image is not available. Pass --images with its location.")
        return Response(content, mimetype="image/jpeg", headers={"Cache-Control": "private, max-age=3600"})

    @app.get("/report.css")
    def send_report_style() -> Response:
        return Response((files("vqadata.report") / "templates/style.css").read_bytes(), mimetype="text/css")

    @app.errorhandler(VqadataError)
    def show_input_error(error: VqadataError) -> tuple[str, int]:
        return render_template("error.html", message=str(error)), 400

    @app.errorhandler(403)
    @app.errorhandler(404)
    def show_http_error(error: HTTPException) -> tuple[str, int]:
        return render_template("error.html", message=error.description), error.code or 400

    @app.after_request
    def add_headers(response: Response) -> Response:
        response.headers.update(_SECURITY_HEADERS)
        response.headers.setdefault("Cache-Control", "no-store")
        return response

    return app


def _parse_query(browser: DatasetBrowser, show: str) -> RowQuery:
    """Read the request's query. Filters and sort columns that `show` lacks remain from another list."""
    columns = browser.get_index(show).filter_values
    filters = tuple((name, value) for name in columns if (value := request.args.get(_FILTER_PREFIX + name)))
    sort = request.args.get("sort", "")
    if (sort_column := sort.removeprefix("-")) not in browser.list_sort_columns(show):
        return RowQuery(request.args.get("q", ""), filters)
    return RowQuery(request.args.get("q", ""), filters, sort_column, descending=sort.startswith("-"))

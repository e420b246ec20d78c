"""Putting the application together, and running it."""

import signal
import socket
import threading
from collections.abc import Callable
from contextlib import suppress
from importlib.resources import files

import numpy as np

import tercet
from tercet.errors import TercetError, extra
from tercet.gallery.gallery import Gallery
from tercet.progress import say
from tercet.server.config import Serving, is_loopback

with extra("serve", "Serving"):
    import python_multipart  # noqa: F401
    import uvicorn
    from fastapi import FastAPI, Response, Security
    from fastapi.exceptions import RequestValidationError
    from fastapi.security import HTTPBearer

    from tercet.server.api import routes
    from tercet.server.guard import Guard
    from tercet.server.replies import refuse

PAGE = {
    "/": ("index.html", "text/html"),
    "/page.css": ("page.css", "text/css"),
    "/page.js": ("page.js", "text/javascript"),
}


def create_app(gallery: Gallery, serving: Serving | None = None) -> FastAPI:
    """The API and the page as an ASGI application, with its guards, and with the model loaded."""
    serving, crop = serving or Serving(), gallery.model.config.preprocessing
    gallery.model.embed_crops(np.zeros((1, *crop.shape), np.uint8))
    if crop.faces:
        crop.load_detector()
    app = FastAPI(
        title="tercet",
        version=tercet.__version__,
        description="Enrol identities, and tell who is in an image, if anyone.",
        docs_url=None,  # those pages would load scripts from elsewhere
        redoc_url=None,
        exception_handlers={TercetError: refuse, RequestValidationError: refuse},
        generate_unique_id_function=lambda route: route.name,
    )
    # The guard checks the token. This only says so in the OpenAPI description.
    bearer = [Security(HTTPBearer(auto_error=False))] if serving.token else []
    app.include_router(routes(gallery, serving.false_accepts), dependencies=bearer)
    for path, (name, kind) in PAGE.items():
        app.add_api_route(path, _file(name, kind), include_in_schema=False)
    app.add_middleware(Guard, serving, public={*PAGE, "/health", "/openapi.json"})
    return app


def serve(gallery: Gallery, serving: Serving | None = None) -> None:
    """Serve until Ctrl-C or SIGTERM, and then finish the requests that are under way."""
    serving = serving or Serving()
    app = create_app(gallery, serving)
    family = socket.AF_INET6 if ":" in serving.host else socket.AF_INET
    try:
        listener = socket.create_server((serving.host, serving.port), family=family, backlog=2048)
    except OSError as error:
        raise TercetError(
            f"Cannot listen on {serving.host}, port {serving.port}: {error.strerror}. "
            "Choose another --port or --host."
        ) from error
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    # There is no access log, since addresses hold names.
    server = uvicorn.Server(
        uvicorn.Config(app, log_level="warning", access_log=False, ws="none", lifespan="off")
    )
    if threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGTERM, signal.default_int_handler)
    host = f"[{serving.host}]" if ":" in serving.host else serving.host
    with listener, suppress(KeyboardInterrupt):
        say(f"Serving {gallery.name} at http://{host}:{listener.getsockname()[1]}/ until Ctrl-C.")
        if not is_loopback(serving.host):
            say("This is plain HTTP. Beyond a network that you trust, put a TLS proxy before it.")
        server.run([listener])


def _file(name: str, kind: str) -> Callable[[], Response]:
    content = (files("tercet.server") / "page" / name).read_bytes()
    return lambda: Response(content, media_type=kind)

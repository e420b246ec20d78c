"""What a request may hold: its images, their boxes, and the options that endpoints share."""

from collections.abc import Sequence
from typing import Annotated

from fastapi import Form, Query, Request, UploadFile

from tercet.data.references import Held, boxed
from tercet.errors import ArgumentError

MOST_IMAGES = 256

_BOX = "left,top,width,height, in pixels of the upright photo"
BoxField = Annotated[str | None, Form(description=_BOX)]
BoxFields = Annotated[list[str] | None, Form(description=f"For each image: {_BOX}")]
Limit = Annotated[int, Query(ge=0, lt=2**31, description="With 0, all of them.")]
RateUpToAll = Annotated[float, Query(gt=0, le=1)]


def images_of(uploads: Sequence[UploadFile], boxes: Sequence[str] | None = None) -> list[str]:
    """There are no `boxes`, or one for each upload. An empty one stands for the whole image."""
    if len(uploads) > MOST_IMAGES:
        raise ArgumentError(f"The limit is {MOST_IMAGES} images in a request.")
    if boxes and len(boxes) != len(uploads):
        raise ArgumentError(
            f"Send one box for each image, or none: there are {len(boxes)} for {len(uploads)}."
        )
    return list(map(image_of, uploads, boxes or [""] * len(uploads), strict=True))


def image_of(upload: UploadFile, box: str | None = None) -> str:
    """An upload's name is only a name. It is never opened as a path."""

    def read() -> bytes:
        upload.file.seek(0)
        return upload.file.read()

    numbers = box.strip("[]() ").split(",") if box else None
    return boxed(Held(upload.filename or "the upload", read), numbers)  # type: ignore[arg-type, no-any-return]


async def refuse_strays(request: Request) -> None:
    """An option in the wrong place would be passed over, and its sender would never know."""
    route = request.scope["route"]
    form = [each.name for each in route.dependant.body_params]
    query = [each.name for each in route.dependant.query_params]
    endpoint = f"{request.method} {route.path}"
    takes = f"Its query takes {', '.join(query) or 'nothing'}."
    if strays := request.query_params.keys() - query:
        raise ArgumentError(f"{endpoint} has no query parameter {min(strays)}. {takes}")
    if form and (strays := (await request.form()).keys() - form):
        raise ArgumentError(f"{endpoint} has no form field {min(strays)}. {takes}")
    if not form and await request.body():
        raise ArgumentError(f"{endpoint} takes no body. {takes}")

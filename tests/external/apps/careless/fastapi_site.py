"""An API whose answers depend on a key or a token. It serves the folder that FILES names."""

import os
from pathlib import Path
from typing import Annotated

from fastapi import Depends, FastAPI, Header, HTTPException, Response
from fastapi.responses import FileResponse

KEYS = {"key-of-alice": "alice", "key-of-bob": "bob"}
app = FastAPI()


def caller(
    x_api_key: Annotated[str, Header()] = "", authorization: Annotated[str, Header()] = ""
) -> str | None:
    return KEYS.get(x_api_key or authorization.removeprefix("Bearer "))


def customer(user: Annotated[str | None, Depends(caller)]) -> str:
    if not user:
        raise HTTPException(401)
    return user


@app.get("/invoice")
def invoice(user: Annotated[str, Depends(customer)]) -> FileResponse:
    return FileResponse(Path(os.environ["FILES"]) / f"{user}.pdf")


@app.get("/me")
def me(user: Annotated[str, Depends(customer)]) -> dict[str, str]:
    return {"account": f"Account of {user}"}


@app.get("/prices")
def prices(user: Annotated[str | None, Depends(caller)], response: Response) -> dict[str, str]:
    response.headers["Cache-Control"] = "public, max-age=600"
    return {"prices": f"Prices for {user or 'anyone'}"}


@app.get("/offers")
def offers(user: Annotated[str | None, Depends(caller)]) -> dict[str, str]:
    return {"offers": f"Offers for {user or 'anyone'}"}


@app.get("/stock")
def stock(x_warehouse: Annotated[str, Header()] = "the main warehouse") -> dict[str, str]:
    return {"stock": f"Stock in {x_warehouse}"}


@app.get("/catalogue")
def catalogue(response: Response) -> list[str]:
    response.headers["Cache-Control"] = "max-age=600"
    return ["mug", "cap"]

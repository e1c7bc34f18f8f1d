"""How the workspace is doing, and who is asking."""

from fastapi import APIRouter

from stream_service.api import schemas
from stream_service.api.answers import Answer
from stream_service.api.callers import Reader, Writer
from stream_service.api.encoding import rows

router = APIRouter(tags=["monitoring"])


@router.get("/status", response_model=schemas.Health)
async def status(caller: Reader) -> Answer:
    """`faults` is empty if all is well."""
    found = await caller.ask(lambda workspace: workspace.status())
    workers = [worker.id for worker in found.workers]
    facts = {"kafka": found.kafka, "workers": workers, "transforms": rows(found.transforms)}
    return Answer(facts | {"faults": found.faults, "warnings": found.warnings})


@router.get("/me")
async def me(caller: Reader) -> schemas.Me:
    """The token's name, role and data spaces."""
    access = caller.token.access
    return schemas.Me(
        name=caller.token.name, role=access.role, spaces=None if access.spaces is None else sorted(access.spaces)
    )


@router.post("/session")
def start_session(caller: Writer) -> schemas.Session:
    """Trades a sign-in link's token, which works once, for one that lasts 12 hours."""
    return schemas.Session(token=caller.service.workspace.tokens.start_session(caller.token))

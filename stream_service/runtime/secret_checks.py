"""A transform's secrets keep the values that it started with, on every worker. Otherwise its hashes would differ."""

from __future__ import annotations

from stream_service.catalog.catalog import Catalog
from stream_service.catalog.models import Deployment
from stream_service.planner.plan import Plan
from stream_service.runtime.ways_out import start_again
from transform_core.errors import Stopped
from transform_core.plan.audit import secrets_in
from transform_core.secrets import fingerprint, variable_of


def check_secrets(deployment: Deployment, plan: Plan, catalog: Catalog) -> None:
    """The first worker to run it notes their fingerprints. The machine that deploys needn't have them."""
    own = {name: fingerprint(name) for name in secrets_in([plan.compiled.plan])}
    if own and not deployment.secret_fingerprints:
        # That changes the deployment, so every worker starts it again, and compares.
        catalog.update(
            deployment.id, lambda now: now.model_copy(update={"secret_fingerprints": now.secret_fingerprints or own})
        )
    for name in (name for name, noted in deployment.secret_fingerprints.items() if own.get(name) != noted):
        way_on = f"Run `weir resume --skip {deployment.name}`. The rows written so far keep their old hashes."
        raise Stopped(
            f"a worker has another value in {variable_of(name)} than the one that the transform has used.",
            "Restart that worker with the old value, and resume. Or, to change the secret, give every worker the new "
            f"one. {start_again(deployment) if deployment.stateful else way_on}",
        )

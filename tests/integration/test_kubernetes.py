import os
from importlib.metadata import distribution

import jsonschema
import pytest
import requests
import yaml

from tests.integration.support import DEPLOYMENTS, has_the_expected_labels, run

pytestmark = pytest.mark.integration

CRDS = "dask_kubernetes/operator/deployment/helm/dask-kubernetes-operator/crds"


def manifests(name):
    return list(yaml.safe_load_all((DEPLOYMENTS / "kubernetes" / name).read_text()))


def closed(schema):
    """As shipped, a schema takes any misspelt key."""
    if "properties" in schema:
        properties = {name: closed(x) for name, x in schema["properties"].items()}
        return schema | {"properties": properties, "additionalProperties": False}
    return schema | ({"items": closed(schema["items"])} if "items" in schema else {})


def validate(manifest):
    file = distribution("dask-kubernetes").locate_file(f"{CRDS}/{manifest['kind'].lower()}.yaml")
    definition = yaml.load(file.read_text(), yaml.CSafeLoader)["spec"]
    [version] = definition["versions"]
    assert manifest["apiVersion"] == f"{definition['group']}/{version['name']}"
    schema = version["schema"]["openAPIV3Schema"]["properties"]["spec"]
    jsonschema.Draft4Validator(closed(schema)).validate(manifest["spec"])


def test_the_manifests_fit_the_closed_schemas():
    for manifest in manifests("job.yaml") + manifests("cluster.yaml"):
        validate(manifest)
        assert (
            manifest["metadata"]["namespace"] == manifests("namespace.yaml")[0]["metadata"]["name"]
        )


def test_a_misspelt_key_does_not():
    [job] = manifests("job.yaml")
    job["spec"]["job"]["spec"]["containers"][0]["securityContext"] = {"readOnlyFileSystem": True}
    with pytest.raises(jsonschema.ValidationError, match="readOnlyFileSystem"):
        validate(job)


def test_the_jobs_three_commands_as_processes(job, start):
    spec = manifests("job.yaml")[0]["spec"]
    pods = *map(spec["cluster"]["spec"].get, ("scheduler", "worker")), spec["job"]
    scheduler, worker, client = (pod["spec"]["containers"][0]["command"] for pod in pods)
    injected = os.environ | {"DASK_SCHEDULER_ADDRESS": "tcp://127.0.0.1:8786"}
    [routes] = pods[0]["spec"]["containers"][0]["env"]
    start(*scheduler, env=os.environ | {routes["name"]: routes["value"]})
    start(*worker, env=injected)
    local = [x.replace("s3://bucket/", "").replace("images", "archive") for x in client]
    run(*local, env=injected)
    assert has_the_expected_labels()
    for page in "health", "api/v1/adaptive_target":
        assert requests.get(f"http://127.0.0.1:8787/{page}").ok
    count = "distributed.Client().run(lambda dask_worker: dask_worker.state.executed_count)"
    assert int(run("python", "-c", f"import distributed; print(*{count}.values())", env=injected))

"""Create the Secret `callgate` with random keys, from inside a Pod. One that exists is left as it is."""

import json
import os
import secrets
import ssl
import sys
from http import HTTPStatus
from http.client import HTTPSConnection
from pathlib import Path

ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
KEYS = ("CALLGATE_ADMIN_TOKEN", "AGENT_KEY", "VALKEY_PASSWORD")

api = HTTPSConnection(
    os.environ["KUBERNETES_SERVICE_HOST"],
    int(os.environ["KUBERNETES_SERVICE_PORT"]),
    context=ssl.create_default_context(cafile=ACCOUNT / "ca.crt"),
    timeout=30,
)
api.request(
    "POST",
    f"/api/v1/namespaces/{(ACCOUNT / 'namespace').read_text()}/secrets",
    json.dumps(
        {"metadata": {"name": "callgate"}, "stringData": {key: secrets.token_hex(24) for key in KEYS}}
    ),
    {"Authorization": f"Bearer {(ACCOUNT / 'token').read_text()}", "Content-Type": "application/json"},
)
response = api.getresponse()
if response.status == HTTPStatus.CREATED:
    print("Made the Secret callgate.")
elif response.status == HTTPStatus.CONFLICT:
    print("The Secret callgate exists, and stays as it is.")
else:
    sys.exit(f"The Secret callgate can't be made: {response.status} {response.read().decode()}")

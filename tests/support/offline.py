"""Keeping a process and its children on loopback, with made-up credentials, before any client loads."""

import json
import os
import runpy
from pathlib import Path

GUARD = Path(__file__).with_name("loopback")
CREDENTIALS = {
    "type": "authorized_user",
    **dict.fromkeys(["client_id", "client_secret", "refresh_token", "token"], "made-up"),
    "expiry": "2999-01-01T00:00:00Z",
}


def go_offline(folder):
    """Returns the file that lists any other host that was reached for."""
    (folder / "credentials.json").write_text(json.dumps(CREDENTIALS))
    os.environ.update(
        NO_GCE_CHECK="true",
        GOOGLE_APPLICATION_CREDENTIALS=str(folder / "credentials.json"),
        GOOGLE_CLOUD_PROJECT="test",
        AWS_ACCESS_KEY_ID="made-up",
        AWS_SECRET_ACCESS_KEY="made-up",
        AWS_DEFAULT_REGION="us-east-1",
        AWS_EC2_METADATA_DISABLED="true",
        TFR_BEAM_NETWORK_LOG=str(folder / "network.log"),
        PYTHONPATH=str(GUARD),
    )
    runpy.run_path(str(GUARD / "sitecustomize.py"))
    return folder / "network.log"

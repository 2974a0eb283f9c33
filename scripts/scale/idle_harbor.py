"""An environment for Harbor that starts nothing, so that a trial costs only Harbor's own work."""

from pathlib import Path

from harbor.environments.base import BaseEnvironment, ExecResult


class Idle(BaseEnvironment):
    @staticmethod
    def type():
        return "idle"

    def _validate_definition(self):
        pass

    async def _nothing(self, *_, **__):
        pass

    start = stop = upload_file = upload_dir = download_file = _nothing

    async def download_dir(self, source_dir, target_dir):
        if source_dir.endswith("verifier"):
            Path(target_dir, "reward.txt").write_text("0")

    async def exec(self, *_, **__):
        return ExecResult(return_code=0)

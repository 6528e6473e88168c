import os
import tempfile

# Set before Canela is imported, and inherited by every process that a test starts.
_CACHE = tempfile.TemporaryDirectory(prefix="canela-tests-")
os.environ["CANELA_CACHE_DIR"] = _CACHE.name
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

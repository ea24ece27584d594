"""Writing a file so that a failure leaves what was there before."""

import os
import secrets
import shutil
from pathlib import Path


def write_atomically(path: Path, data: bytes) -> None:
    """Afterwards `path` holds all of `data`, or is unchanged. Links and permissions are kept."""
    if path.exists() and not path.is_file():
        path.write_bytes(data)  # A pipe or a device must not be replaced, and a folder raises.
        return
    target = path.resolve()
    draft = target.with_name(f".tuckerops-{secrets.token_hex(8)}.tmp")
    try:
        with draft.open("xb") as file:
            if target.exists():
                target.open("ab").close()  # A rename alone would ignore write protection.
                shutil.copymode(target, draft)
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from error
    finally:
        draft.unlink(missing_ok=True)

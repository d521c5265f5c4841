"""Controls a process and all its descendants through a process group or, on Windows, a job object."""

import os
import signal
import subprocess
import sys
from contextlib import suppress
from typing import Any

if sys.platform == "win32":
    import ctypes

    import win32api
    import win32con
    import win32job

    # The child gets a separate hidden console, so that it does not receive Ctrl-C. It starts suspended, so that it
    # cannot spawn a process before it is assigned to the job.
    START_OPTIONS: dict[str, Any] = {"creationflags": subprocess.CREATE_NO_WINDOW | win32con.CREATE_SUSPENDED}

    class ProcessTree:
        """A job object. Windows kills the job when its handle closes, which also happens if this process is killed."""

        def __init__(self, pid: int) -> None:
            self._job = win32job.CreateJobObject(None, "")
            limits = win32job.QueryInformationJobObject(self._job, win32job.JobObjectExtendedLimitInformation)
            limits["BasicLimitInformation"]["LimitFlags"] |= win32job.JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE
            win32job.SetInformationJobObject(self._job, win32job.JobObjectExtendedLimitInformation, limits)
            self._process = win32api.OpenProcess(win32con.PROCESS_ALL_ACCESS, False, pid)
            with suppress(win32api.error):  # the process has already exited, or a parent job forbids the assignment
                win32job.AssignProcessToJobObject(self._job, self._process)
            ctypes.windll.ntdll.NtResumeProcess(ctypes.c_void_p(int(self._process)))

        def terminate(self) -> None:
            """Do nothing: Windows has no equivalent of SIGTERM."""

        def kill(self) -> None:
            with suppress(win32api.error):
                win32job.TerminateJobObject(self._job, 1)
                win32api.TerminateProcess(self._process, 1)

        def release(self) -> None:
            """Do nothing: the job handle closes when this object is destroyed."""

else:
    START_OPTIONS: dict[str, Any] = {"start_new_session": True}  # so that the child does not receive Ctrl-C

    # `read` returns at EOF, which arrives however this process exits. The child gets EOF too, and time to act on it.
    _REAPER_SCRIPT = 'read -r line; sleep 2; kill -TERM "-$1" && sleep 2 && kill -KILL "-$1"'

    class ProcessTree:
        """A process group, and a shell that kills the group if this process exits before calling `release`."""

        def __init__(self, pid: int) -> None:
            self._group_id = pid
            self._reaper = subprocess.Popen(
                ["/bin/sh", "-c", _REAPER_SCRIPT, "reaper", str(pid)],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                cwd="/",
                env={"PATH": os.environ.get("PATH", "") + os.pathsep + os.defpath},
                start_new_session=True,
            )

        def release(self) -> None:
            """Stop the reaper after the process group has exited, because the group's ID may be reused."""
            with self._reaper:
                self._reaper.kill()

        def terminate(self) -> None:
            with suppress(OSError):
                os.killpg(self._group_id, signal.SIGTERM)

        def kill(self) -> None:
            with suppress(OSError):
                os.killpg(self._group_id, signal.SIGKILL)

"""Replace the running supervisor with the installed release, in the same process."""

from pgherd.supervisor.upgrade.component import Upgrade, UpgradeStatus
from pgherd.supervisor.upgrade.parcel import inherited_settings, take_handover
from pgherd.supervisor.upgrade.trial import UpgradeError, is_trial, run_trial

__all__ = [
    "Upgrade",
    "UpgradeError",
    "UpgradeStatus",
    "inherited_settings",
    "is_trial",
    "run_trial",
    "take_handover",
]

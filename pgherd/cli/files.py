"""Try the files that the settings name, without starting anything."""

from pgherd.api.certificate import load_certificate
from pgherd.api.tokens import load_tokens
from pgherd.auth.login_data import check_files
from pgherd.config import Settings
from pgherd.listeners.strategy import check_plugin


def check_named_files(settings: Settings) -> None:
    """Raises SettingsError."""
    check_files(settings)
    load_tokens(settings.api, generated="")
    load_certificate(settings.api)
    for name, path in settings.accept.plugins.items():
        check_plugin(name, path)

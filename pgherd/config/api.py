"""The `api` section."""

from pgherd.config.base import FilePath, Port, Secret, Section, setting


class ApiSettings(Section):
    """The REST API and the console."""

    host: str = setting("127.0.0.1", "The address to serve on.", live=False)
    port: Port = setting(6480, "The TCP port; 0 takes any free one.", live=False)
    token: Secret | None = setting(None, "The bearer token; by default one is generated.", remote=False)
    token_file: FilePath | None = setting(None, "A file that holds the token.", remote=False)

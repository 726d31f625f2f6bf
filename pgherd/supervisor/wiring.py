"""Make each part of a pooler, and give it the others that it uses."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

from pgherd.admin.database import AdminDatabase
from pgherd.auth.component import Authentication
from pgherd.auth.failed_logins import FailedLogins
from pgherd.auth.login_checks import LoginChecks
from pgherd.auth.rest_changes import RestChanges
from pgherd.auth.untrusted_logins import UntrustedLogins
from pgherd.cluster.allowances import Allowances
from pgherd.cluster.peers import Peers
from pgherd.cluster.positions import Positions
from pgherd.cluster.routes import Routes
from pgherd.cluster.stale_pools import StalePools
from pgherd.component import Component, Components, Phase
from pgherd.config import Settings, Sources
from pgherd.control.actions import Actions
from pgherd.control.pauses import Pauses
from pgherd.control.reconfigure import Reconfiguration
from pgherd.control.shutouts import Shutouts
from pgherd.ipc.board import Board
from pgherd.journal import Journal
from pgherd.listeners.component import Listeners
from pgherd.observe.activity import Activity
from pgherd.observe.blockers import Blockers
from pgherd.observe.hooks import Faults
from pgherd.observe.observer import Observer
from pgherd.observe.recorder import Recorder
from pgherd.observe.statements import Statements
from pgherd.processes.children import Children
from pgherd.processes.descriptors import DescriptorLimit
from pgherd.processes.lingering_servers import LingeringServers
from pgherd.processes.liveness import Liveness
from pgherd.processes.moving_clients import MovingClients
from pgherd.processes.notifiers import Notifiers
from pgherd.processes.publisher import Publisher
from pgherd.processes.workers import Workers
from pgherd.scaling.component import Scaler
from pgherd.scaling.warming import Warming
from pgherd.supervisor.lifecycle import Lifecycle
from pgherd.upgrade.component import Upgrade
from pgherd.upgrade.takeover import Takeover

if TYPE_CHECKING:
    from fastapi import FastAPI

    from pgherd.api.server import ApiServer

Part = TypeVar("Part", bound=Component)


def create_app(*parts: Any) -> FastAPI:
    """FastAPI is loaded only for this."""
    from pgherd.api import app

    return app.create_app(*parts)


class Supervisor:
    """It installs no signal handler and sets up no logging, so it can be a guest in another program."""

    def __init__(
        self,
        first_settings: Settings,
        *,
        sources: Sources | None = None,
        testing: bool = False,
        spare_strategy: Any = None,
        server_password: Any = None,
    ) -> None:
        def settings() -> Settings:
            return self.settings

        add = self.add
        self.phase = Phase()
        self.components = Components([DescriptorLimit()])
        journal = add(Journal())
        self.board = board = Board()
        self.children = children = Children(settings, board, self.components)
        # A new process gets its settings first, and then its mailbox to the keeper.
        self.publisher = add(Publisher(settings, children, self.components))
        self.workers = workers = add(Workers(children))
        publish = self.publisher.request
        self.reconfiguration = Reconfiguration(
            first_settings, sources, self.phase, self.components, self.publisher, journal
        )
        add(Takeover(board, children, workers, self.reconfiguration))

        self.routes = routes = Routes(settings, workers, publish)
        routes.hooks.journal = journal
        allowances = add(Allowances(settings, board, workers, routes.hooks))
        stale_pools = add(StalePools(settings, board, routes.hooks, publish))
        self.auth = auth = add(Authentication(settings, board, routes, stale_pools, publish, server_password))
        add(FailedLogins())
        add(LoginChecks(auth))
        self.listeners = add(Listeners(settings, board, workers, publish, self.reconfiguration.lock))
        add(routes)  # its first checks need the secrets, and a port in use should not wait for them
        add(RestChanges(auth, routes))
        add(UntrustedLogins(auth, routes, board, workers, publish))
        add(Peers(settings))
        add(Positions(routes, workers))

        self.pauses = pauses = Pauses(board, workers, publish)
        self.notifiers = add(
            Notifiers(children, workers)
        )  # a worker needs its mailbox before a listener comes
        add(MovingClients(settings, board, workers))
        add(Liveness(children, workers))
        add(LingeringServers())
        add(Scaler(settings, board, workers, self.listeners, spare_strategy))
        warming = add(Warming(settings, board, workers, pauses.is_paused))

        shutouts = add(Shutouts(workers, publish))
        self.actions = Actions(self.phase, settings, board, workers, pauses, auth, warming, shutouts, journal)
        blockers = add(Blockers(board, routes, routes.hooks))
        self.observer = add(
            Observer(
                settings,
                board,
                workers,
                self.publisher,
                self.listeners,
                routes,
                auth,
                pauses,
                blockers,
                allowances,
            )
        )
        statements = add(Statements(board, workers, journal))
        recorder = add(Recorder(self.phase, self.observer, statements, journal))
        self.activity = Activity(statements, blockers, journal, recorder.history)
        self.admin = add(
            AdminDatabase(settings, self.observer, routes, pauses, self.actions, self.reconfiguration.reload)
        )
        self.faults = add(Faults(workers, publish)) if testing else None
        add(pauses)  # last to contribute to a snapshot
        self.api: ApiServer | None = None
        self.lifecycle = Lifecycle(
            self.phase, self.components, board, children, workers, self.publisher, self.reconfiguration
        )

        # For pgherd/testing and tests/session_state.
        self.configure = self.reconfiguration.configure
        self.disconnect_client = self.actions.disconnect_client
        self.retire_worker = self.actions.retire_worker

    @property
    def settings(self) -> Settings:
        return self.reconfiguration.settings

    def add(self, component: Part) -> Part:
        """Before the start."""
        self.components.append(component)
        return component

    def add_api(self, upgrade: Upgrade | None = None) -> None:
        from pgherd.api.server import ApiServer

        make_app = partial(
            create_app, self.phase, self.observer, self.activity, self.reconfiguration, self.actions, upgrade
        )
        self.api = self.add(ApiServer(make_app))

"""Put what is known of the backends into words, for the API, the advice and clients' errors."""

from collections.abc import Iterator
from typing import Literal

from pgherd.cluster.clusters import Cluster, Clusters
from pgherd.cluster.election import Facts
from pgherd.cluster.node import Node
from pgherd.config import Settings
from pgherd.config.backend_url import overruled_parameters
from pgherd.model import Backend, Finding, Severity

_REMEDIES = {
    "backend_down": "Start it, or take it out of the backends.",
    "split_brain": "Stop it before anything else writes to it, and make it a standby with pg_rewind.",
    "foreign_backend": "List only one replication cluster; give another its own databases.NAME.backends.",
    "standby_diverged": "Point its primary_conninfo at the new primary.",
    "standby_lagging": "See to its replication, or allow more lag.",
    "backend_unchecked": "Give its URL a user and password that can log in; no privilege is needed.",
}


def why_unused(clusters: Clusters, node: Node) -> str | None:
    """The words stay the same while the cause does: each change of them is a new snapshot."""
    if node.health.state == "down":
        return node.trouble
    for cluster in clusters.containing(node):
        outcome = cluster.outcome
        if node.health.state == "unchecked" and outcome.primary is None:
            return f"it refuses to be checked: {node.trouble}"
        for node_ids, reason in (
            (outcome.superseded, "it claims to be primary, but another node has a newer timeline"),
            (outcome.rivals, "it claims to be primary, but so does the node in use"),
            (outcome.foreign, "it belongs to another database system"),
            (outcome.diverged, "it follows an old timeline"),
            (outcome.lagging, "its replay is more than cluster.max_lag behind"),
        ):
            if node.backend.id in node_ids:
                return reason
    return None


def describe_node(clusters: Clusters, node: Node) -> Backend:
    node_id, health = node.backend.id, node.health
    outcomes = [cluster.outcome for cluster in clusters.containing(node)]
    lag = next((outcome.lags[node_id] for outcome in outcomes if node_id in outcome.lags), None)
    facts = health.facts or Facts(in_recovery=False)

    role: Literal["unknown", "primary", "standby", "superseded"] = "unknown"
    if any(node_id in (*outcome.superseded, *outcome.rivals) for outcome in outcomes):
        role = "superseded"
    elif health.state == "up":
        role = "standby" if facts.in_recovery else "primary"
    refusal = f"it refuses to be checked: {node.trouble}" if health.state == "unchecked" else None
    return Backend(
        name=node.backend.name,
        state="unknown" if health.state == "unchecked" else health.state,
        role=role,
        trouble=why_unused(clusters, node) or refusal,
        lag=lag.seconds if lag else None,
        lag_bytes=lag.bytes if lag else None,
        timeline=facts.timeline,
        version=facts.version,
        max_connections=facts.max_connections,
        checked_at=node.checked_at,
    )


def findings(clusters: Clusters, settings: Settings) -> list[Finding]:
    found = [finding for cluster in clusters for finding in _of_cluster(cluster)]
    for name, database in settings.databases.items():
        if database.target == "standby" and not clusters.serving(name).outcome.standbys:
            found.append(
                Finding(
                    code="no_standby",
                    severity="critical",
                    subject=name,
                    summary=f"No standby is fit to serve {name}, so its clients wait and then fail.",
                    remedy="Bring a standby back, or let the primary stand in.",
                    setting=f"databases.{name}.target",
                    suggested="prefer-standby",
                )
            )
    found += _unused_reads(settings)
    for name, sentence in overruled_parameters(settings.all_urls()).items():
        found.append(
            Finding(
                code="url_overruled",
                severity="warning",
                subject=name,
                summary=sentence,
                remedy="Give every URL of that server the same parameters, or another name for it.",
                setting="backends",
            )
        )
    return list({(finding.code, finding.subject): finding for finding in found}.values())


def _unused_reads(settings: Settings) -> Iterator[Finding]:
    if settings.moves_reads and all(layer["mode"] in (None, "session") for layer in settings.pool_layers()):
        yield Finding(
            code="reads_in_session_mode",
            severity="warning",
            subject="pool.reads",
            summary="pool.reads sends nothing to standbys, since clients in session mode keep their server.",
            remedy="Use transaction mode.",
            setting="pool.mode",
            suggested="transaction",
        )


def _of_cluster(cluster: Cluster) -> Iterator[Finding]:
    if cluster.outcome.primary is None:
        yield Finding(
            code="no_primary",
            severity="critical",
            subject=cluster.name,
            summary="No node is fit to be the primary; clients wait for pool.failover_timeout, then fail.",
            remedy="Start the primary, or promote a standby: pgherd follows, but promotes nothing itself.",
        )
    for node in cluster.nodes:
        if finding := _of_node(cluster, node):
            yield finding


def _of_node(cluster: Cluster, node: Node) -> Finding | None:
    name, node_id, outcome = node.backend.name, node.backend.id, cluster.outcome

    def found(code: str, severity: Severity, summary: str) -> Finding:
        setting = "cluster.max_lag" if code == "standby_lagging" else None
        return Finding(
            code=code,
            severity=severity,
            subject=name,
            summary=f"{name} {summary}.",
            remedy=_REMEDIES[code],
            setting=setting,
        )

    if node.health.state == "down":
        severity: Severity = "critical" if cluster.is_lone else "warning"
        return found("backend_down", severity, f"cannot be reached: {node.trouble}")
    if node_id in outcome.superseded or node_id in outcome.rivals:
        timeline = node.health.facts.timeline if node.health.facts else None
        summary = (
            f"claims to be primary on timeline {timeline}, but another node was promoted to timeline "
            f"{cluster.history.timeline}. pgherd sends it nothing, and never goes back to an older timeline"
        )
        return found("split_brain", "critical", summary)
    if node_id in outcome.foreign:
        return found("foreign_backend", "critical", "has another system identifier, and gets no traffic")
    if node_id in outcome.diverged:
        return found("standby_diverged", "warning", "follows an old timeline, and gets no traffic")
    if node_id in outcome.lagging:
        seconds = outcome.lags[node_id].seconds
        return found("standby_lagging", "warning", f"is {seconds:.0f} s behind, and gets no traffic")
    if node.health.state == "unchecked":
        effect = "its role is unknown" + ("" if cluster.is_lone else ", and no failover can choose it")
        severity = "warning" if cluster.is_lone else "critical"
        return found("backend_unchecked", severity, f"refuses to be checked, so {effect}: {node.trouble}")
    return None

"""Reads a cluster's batches from PostgreSQL, and their workflows from Temporal."""

import json

from tests.support.cluster_servers import execute_sql


def get_task_queue(cluster):
    return "coterie-" + execute_sql(cluster.database_url, "SELECT id FROM journal")[0][0]


def get_batch_ids(cluster):
    """Return the batch id of each RUNNING run, keyed by run id."""
    return dict(
        execute_sql(cluster.database_url, "SELECT id, batch FROM runs WHERE batch IS NOT NULL")
    )


def run_workflow_command(temporal, cluster, batch_id, subcommand):
    id_option = f"--workflow-id={get_task_queue(cluster)}-{batch_id}"
    return temporal.run_cli("workflow", subcommand, id_option, "--output=json").stdout


def list_workflow_states(temporal, cluster):
    query = f"--query=TaskQueue='{get_task_queue(cluster)}'"
    workflows = json.loads(temporal.run_cli("workflow", "list", query, "--output=json").stdout)
    return [workflow["status"].removeprefix("WORKFLOW_EXECUTION_STATUS_") for workflow in workflows]

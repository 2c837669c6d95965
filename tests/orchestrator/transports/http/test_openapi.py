"""The OpenAPI document, compared with the service and its responses."""

import jsonschema

from coterie.v1 import orchestrator_pb2
from tests.support.office_team import ECHO_GRAPH


def test_the_document_describes_every_method_and_its_response(http, openapi_document):
    service = orchestrator_pb2.DESCRIPTOR.services_by_name["OrchestratorService"]
    operations = [
        operation for path in openapi_document["paths"].values() for operation in path.values()
    ]
    assert {operation["operationId"] for operation in operations} == set(service.methods_by_name)
    assert all(operation["summary"] for operation in operations)
    run = http.run_task(graph=ECHO_GRAPH)
    for name, path in {
        "Run": f"/v1/runs/{run['id']}",
        "ListEventsResponse": f"/v1/runs/{run['id']}/journal",
        "ListTeamsResponse": "/v1/teams",
        "Error": "/v1/runs/missing",
    }.items():
        response_body, schemas = http.get(path).json(), openapi_document["components"]["schemas"]
        jsonschema.validate(
            response_body, openapi_document | {"$ref": f"#/components/schemas/{name}"}
        )
        assert response_body.keys() <= schemas[name]["properties"].keys()

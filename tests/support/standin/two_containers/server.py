"""What the gateway of OpenShell 0.1 answers otherwise than that of 0.0."""

import json
import re
import shlex

from support.standin import catalog, server
from support.standin.records import INVALID, WRONG_STATE, Refusal
from support.standin.two_containers.records import Record


class Request(server.Request):
    helper_user = ""

    @property
    def helper(self):
        return self.server.gateway.driver.program

    def do_list(self):
        self._reply(rows=[record.row() for record in self.records.all()])

    def do_resume(self, name):
        self.server.driver.resume(self.records.require(name))
        self._reply()

    def do_exec(self, command, is_login, **request):
        super().do_exec(command=["sh", "-lc" if is_login else "-c", shlex.join(command)], **request)


class Catalog(catalog.Catalog):
    def create(self, name, providers, policy, resources, annotations, variables, **fields):
        missing = self._missing(providers)
        if any(key.startswith("internal.openshell.ai/") for key in annotations):
            raise Refusal("annotation prefix internal.openshell.ai/ is reserved", INVALID)
        if not all(
            re.fullmatch(r"(?!OPENSHELL_)[A-Za-z_]\w*", key) and "\n" not in variables[key] for key in variables
        ):
            raise Refusal("invalid environment", INVALID)
        if resources["driver-config-json"]:
            self._admit(json.loads(resources["driver-config-json"]))
        if self.records.find(name):
            raise Refusal(f"sandbox '{name}' already exists\n\nhint: delete it first with: openshell sandbox delete")
        host_config = self._host_config(resources)
        record = Record(
            name,
            self.records.name,
            policy=catalog.parse_policy(policy),
            providers=[provider for provider in providers if provider not in missing],
            annotations=annotations,
            variables=variables,
            **fields,
        )
        with record.lifecycle:
            self._gateway.driver.create(record, host_config)
            self.records.by_name[name] = record
            self._driver.launch(record)
        return missing

    def _admit(self, config):
        if not self._gateway.allows_driver_config:
            message = "caller driver config is disabled; a gateway administrator must enable allow_driver_config"
            raise Refusal(message, WRONG_STATE)
        for mount in config["docker"].get("mounts", ()):
            labels = self._gateway.client.inspect_volume(mount["source"])["Labels"] or {}
            if labels.get("openshell.ai/sandbox-attachable-workspace") != self.records.name:
                raise Refusal(f"volume {mount['source']} is not attachable in this workspace", WRONG_STATE)

    def delete(self, name):
        if record := self.records.find(name):
            self._driver.delete(record)

    def describe(self, name):
        record = self.records.require(name)
        return {
            **super().describe(name),
            "restart_policy": record.restart_policy,
            "restart_count": record.restart_count,
        }

    def expose(self, name, service, port, mode):
        self.records.require(name).services[service] = port, mode.replace("-", "_")

"""A stand-in for the one call to Google's Secret Manager that reads a secret."""

import base64

from google.auth.credentials import AnonymousCredentials
from google.cloud.secretmanager import SecretManagerServiceClient

from tests.servers.base import Handler, serve


class Secrets:
    def __init__(self, versions):
        self.versions, self.asked = versions, []
        self.url = f"http://127.0.0.1:{serve(type('H', (_Handler,), {'service': self}))}"

    def client(self):
        return SecretManagerServiceClient(
            transport="rest",
            credentials=AnonymousCredentials(),
            client_options={"api_endpoint": self.url},
        )


class _Handler(Handler):
    def handle_request(self):
        name = self.path.removeprefix("/v1/").partition(":access")[0]
        self.service.asked.append(name)
        if name not in self.service.versions:
            return self.reply(403, {"error": {"code": 403, "message": "Permission denied"}})
        data = base64.b64encode(self.service.versions[name].encode()).decode()
        return self.reply(200, {"name": name, "payload": {"data": data}})

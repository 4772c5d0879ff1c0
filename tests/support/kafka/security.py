"""Certificates, users and listeners for a cluster with authentication and authorization."""

import secrets
import subprocess

from tests.support.ports import HOST
from tests.support.programs import require_program

LISTENERS = {"TLS": "SSL", "MUTUAL": "SSL", "SASL": "SASL_SSL"}
SCRAM_MECHANISMS = ("SCRAM-SHA-256", "SCRAM-SHA-512")
LOGIN_MODULE = "org.apache.kafka.common.security.{} required {};"


class Security:
    """User ``olos`` is a superuser. User ``limited`` has only the operations that an ACL grants."""

    def __init__(self, directory):
        self.directory = directory
        self.passwords = {user: secrets.token_hex(12) for user in ("olos", "limited")}
        self._create_certificate("authority")
        leaf_options = [
            "-CA",
            "authority.crt",
            "-CAkey",
            "authority.key",
            "-addext",
            "basicConstraints=CA:FALSE",
        ]
        self._create_certificate("broker", *leaf_options, "-addext", f"subjectAltName=IP:{HOST}")
        self._create_certificate("olos", *leaf_options)
        key_store = (directory / "broker.key").read_text() + (directory / "broker.crt").read_text()
        (directory / "broker.pem").write_text(key_store)

    def _create_certificate(self, name, *options):
        openssl = require_program("openssl", "install OpenSSL 3, which makes the test certificates")
        command = [openssl, "req", "-x509", "-newkey", "rsa:2048", "-noenc", "-subj", f"/CN={name}"]
        output_options = ["-keyout", f"{name}.key", "-out", f"{name}.crt"]
        subprocess.run(
            [*command, *output_options, *options], cwd=self.directory, check=True, capture_output=True
        )

    def get_format_options(self):
        return [
            f"--add-scram={mechanism}=[name={user},password={password}]"
            for mechanism in SCRAM_MECHANISMS
            for user, password in self.passwords.items()
        ]

    def get_broker_properties(self):
        users = " ".join(f'user_{user}="{password}"' for user, password in self.passwords.items())
        jaas_configs = {"PLAIN": LOGIN_MODULE.format("plain.PlainLoginModule", users)}
        jaas_configs |= dict.fromkeys(SCRAM_MECHANISMS, LOGIN_MODULE.format("scram.ScramLoginModule", ""))
        return {
            "ssl.keystore.type": "PEM",
            "ssl.keystore.location": self.directory / "broker.pem",
            "ssl.truststore.type": "PEM",
            "ssl.truststore.location": self.directory / "authority.crt",
            "listener.name.mutual.ssl.client.auth": "required",
            "sasl.enabled.mechanisms": ",".join(jaas_configs),
            **{
                f"listener.name.sasl.{name.lower()}.sasl.jaas.config": jaas_config
                for name, jaas_config in jaas_configs.items()
            },
            "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
            # Brokers and the tests' admin clients use the PLAINTEXT listener, as ANONYMOUS.
            "super.users": "User:ANONYMOUS;User:olos;User:CN=olos",
        }

    def get_tls_config(self):
        """Return the client properties for the TLS listener."""
        return {"security.protocol": "SSL", "ssl.ca.location": str(self.directory / "authority.crt")}

    def get_mutual_tls_config(self):
        """Return the client properties for the MUTUAL listener."""
        return self.get_tls_config() | {
            "ssl.certificate.location": str(self.directory / "olos.crt"),
            "ssl.key.location": str(self.directory / "olos.key"),
        }

    def get_sasl_config(self, mechanism="PLAIN", user="olos"):
        """Return the client properties for the SASL listener."""
        return self.get_tls_config() | {
            "security.protocol": "SASL_SSL",
            "sasl.mechanism": mechanism,
            "sasl.username": user,
            "sasl.password": self.passwords[user],
        }

# From the root of the repository:  docker build --file deploy/Dockerfile --tag olos:0.1.0 .
FROM python:3.15-slim-trixie AS build
WORKDIR /source
COPY pyproject.toml constraints.txt README.md ./
COPY estimators estimators
COPY consumer consumer
RUN python -m venv /opt/olos \
    && /opt/olos/bin/pip install --no-cache-dir --constraint constraints.txt '.[avro]'

FROM python:3.15-slim-trixie
COPY --from=build /opt/olos /opt/olos
# Probes and Prometheus cannot reach a container's loopback interface.
ENV PATH=/opt/olos/bin:$PATH OLOS_HTTP__HOST=0.0.0.0
# A numeric UID, so that Kubernetes can verify runAsNonRoot.
USER 10001:10001
EXPOSE 9464
ENTRYPOINT ["olos"]
CMD ["run", "-c", "/etc/olos/olos.toml"]

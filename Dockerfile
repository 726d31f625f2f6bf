# docker build -t pgherd .
# docs/containers.md says how to run it.
ARG BASE=debian:bookworm-slim

FROM ${BASE} AS runtime
RUN apt-get update \
 && apt-get install -y --no-install-recommends ca-certificates libgssapi-krb5-2 libldap-2.5-0 python3 tini \
 && rm -rf /var/lib/apt/lists/* /var/cache/apt/* \
 && useradd --uid 10001 --user-group --no-create-home --shell /usr/sbin/nologin pgherd

FROM runtime AS build
RUN apt-get update \
 && apt-get install -y --no-install-recommends gcc libc6-dev libldap-dev libsasl2-dev libssl-dev \
    python3-dev python3-venv
COPY . /source
# py-rattler only downloads PostgreSQL for tests, and is larger than all the rest.
RUN python3 -m venv /opt/pgherd \
 && /opt/pgherd/bin/pip install --no-cache-dir '/source[ldap,oauth,pam]' \
 && /opt/pgherd/bin/pip uninstall -y py-rattler setuptools pip \
 && find /opt/pgherd -name '*.so' ! -path '*.libs/*' ! -path '*/site-packages/pgherd/*' -exec strip --strip-debug {} +

FROM runtime
COPY --from=build /opt/pgherd /opt/pgherd
ENV PATH=/opt/pgherd/bin:$PATH PGHERD_LISTEN__HOST=*
USER 10001:10001
EXPOSE 6432
HEALTHCHECK CMD ["python3", "-c", "import urllib.request as web; web.urlopen('http://127.0.0.1:6480/readyz')"]
# tini reaps the workers of a fork server that has died.
ENTRYPOINT ["tini", "--", "pgherd"]
CMD ["run"]

FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo build --profile dist --locked

FROM debian:bookworm-slim
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /source/target/dist/trommel /usr/local/bin/
RUN install -d -o 10001 -g 10001 -m 700 /data
USER 10001:10001
# HOME puts the embedding model into the volume too.
ENV HOME=/data TROMMEL_DATA_DIR=/data TROMMEL_LISTEN=0.0.0.0:8750
VOLUME /data
EXPOSE 8750
# The image has no curl.
HEALTHCHECK --interval=15s --timeout=5s --start-period=10s CMD ["bash", "-c", \
    "exec 3<>/dev/tcp/127.0.0.1/${TROMMEL_LISTEN##*:} && printf 'GET /healthz HTTP/1.0\\r\\nHost: localhost\\r\\n\\r\\n' >&3 && grep -qx ok <&3"]
ENTRYPOINT ["trommel"]
CMD ["serve"]

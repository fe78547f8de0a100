# docker build --file deploy/Dockerfile --tag quarterdeck:0.1.0 .
FROM rust:1.95-bookworm AS build
RUN rustup target add wasm32-unknown-unknown
WORKDIR /src
COPY . .
RUN cargo xtask dist

# With a shell and git, which the drivers of pools often need.
FROM debian:bookworm-slim
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates git \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 65532 --no-create-home --home-dir /tmp quarterdeck
COPY --from=build /src/target/dist/bin /opt/quarterdeck/bin
COPY --from=build /src/target/dist/plugins /opt/quarterdeck/plugins
ENV PATH=/opt/quarterdeck/bin:$PATH
USER 65532:65532
ENTRYPOINT ["quarterdeck"]

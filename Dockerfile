FROM docker.io/library/rust:1.95-bookworm AS build
WORKDIR /build
COPY Cargo.toml Cargo.lock ./
COPY examples examples
COPY loadtest loadtest
COPY src src
RUN CARGO_PROFILE_RELEASE_STRIP=true cargo build --release --locked --package fairlead --bin fairlead

# The "cc" base has libstdc++, which the Lua interpreter needs, and no shell.
FROM gcr.io/distroless/cc-debian12:nonroot
COPY --from=build /build/target/release/fairlead /usr/local/bin/fairlead
COPY LICENSE /usr/share/doc/fairlead/LICENSE
# A number, so that the kubelet can tell that it is not root.
USER 65532:65532
ENTRYPOINT ["/usr/local/bin/fairlead"]

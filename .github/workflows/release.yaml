# A tag such as v0.2.0 publishes the binaries, the image and the charts. It has been linted, and never run.
name: release
on:
  push:
    tags: ["v[0-9]*"]
permissions:
  contents: read

jobs:
  check:
    runs-on: ubuntu-22.04
    steps:
      - uses: actions/checkout@v4
      - name: The tag is the version of the crate and of both charts
        run: |
          grep -qxF "version = \"${GITHUB_REF_NAME#v}\"" Cargo.toml
          for chart in charts/*/Chart.yaml; do
            grep -qxF "version: ${GITHUB_REF_NAME#v}" "$chart"
            grep -qxF "appVersion: ${GITHUB_REF_NAME#v}" "$chart"
          done
      - run: rustup default 1.95
      - run: .ci/run

  build:
    needs: check
    strategy:
      matrix:
        include:
          - {runner: ubuntu-22.04, architecture: amd64}
          - {runner: ubuntu-22.04-arm, architecture: arm64}
    runs-on: ${{ matrix.runner }}
    permissions:
      contents: read
      packages: write
    env:
      ARCHITECTURE: ${{ matrix.architecture }}
      GH_TOKEN: ${{ github.token }}
    steps:
      - uses: actions/checkout@v4
      - name: Build and push the image, and take the binary out of it
        run: |
          image="ghcr.io/${GITHUB_REPOSITORY,,}:${GITHUB_REF_NAME#v}-$ARCHITECTURE"
          docker build --tag "$image" .
          docker run --rm --read-only "$image" --version
          docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<< "$GH_TOKEN"
          docker push "$image"
          docker cp "$(docker create "$image"):/usr/local/bin/fairlead" fairlead
          tar -czf "fairlead-${GITHUB_REF_NAME#v}-linux-$ARCHITECTURE.tar.gz" fairlead LICENSE
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.architecture }}
          path: fairlead-*.tar.gz

  publish:
    needs: build
    runs-on: ubuntu-22.04
    permissions:
      contents: write
      packages: write
    env:
      GH_TOKEN: ${{ github.token }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/download-artifact@v4
        with: {path: dist, merge-multiple: true}
      - name: Publish one tag for both architectures, and charts that name it
        run: |
          export REPOSITORY="ghcr.io/${GITHUB_REPOSITORY,,}"
          image="$REPOSITORY:${GITHUB_REF_NAME#v}"
          docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<< "$GH_TOKEN"
          docker buildx imagetools create --tag "$image" "$image-amd64" "$image-arm64"
          for chart in charts/*; do
            yq --inplace '.image.repository = strenv(REPOSITORY)' "$chart/values.yaml"
            helm package "$chart" --destination dist
          done
          for package in dist/*.tgz; do helm push "$package" "oci://$REPOSITORY/charts"; done
      - name: Publish the files with their checksums
        run: |
          (cd dist && sha256sum -- *gz > SHA256SUMS)
          gh release create "$GITHUB_REF_NAME" --verify-tag --generate-notes dist/*

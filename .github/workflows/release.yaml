name: release

on:
  push:
    tags: ["v*"]

permissions:
  contents: write
  packages: write

jobs:
  release:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    env:
      GH_TOKEN: ${{ github.token }}
    steps:
      - uses: actions/checkout@v5

      - name: Check that the tag is the version
        run: |
          version=${GITHUB_REF_NAME#v}
          grep --quiet --line-regexp "version = \"$version\"" Cargo.toml
          grep --quiet --line-regexp "appVersion: $version" deploy/chart/Chart.yaml
          echo "VERSION=$version" >> "$GITHUB_ENV"
          echo "IMAGE=ghcr.io/${GITHUB_REPOSITORY,,}" >> "$GITHUB_ENV"

      # It installs the OPA that a release carries.
      - uses: mamba-org/setup-micromamba@v2
        with:
          micromamba-binary-path: ${{ runner.temp }}/bin/micromamba

      # In Debian 12, whose C library the binary then needs and whose packages the images hold.
      - name: Build the images, the archive and the chart
        run: |
          docker run --rm --volume "$PWD:/src" --workdir /src \
            --volume "$RUNNER_TEMP/bin/micromamba:/usr/local/bin/micromamba" rust:1.95-bookworm \
            sh -c 'rustup target add wasm32-unknown-unknown && cargo xtask image'
          mkdir release
          cp target/dist/*.tar.gz release
          sed --in-place "s|repository: quarterdeck|repository: $IMAGE|" deploy/chart/values.yaml
          helm package deploy/chart --destination release
          (cd release && sha256sum ./*.t*gz > SHA256SUMS)

      - name: Publish them
        run: |
          echo "$GH_TOKEN" | skopeo login ghcr.io --username "$GITHUB_ACTOR" --password-stdin
          for variant in "" -shell; do
            skopeo copy --preserve-digests "oci-archive:target/dist/quarterdeck-image$variant.tar" "docker://$IMAGE:$VERSION$variant"
          done
          gh release create "$GITHUB_REF_NAME" --generate-notes release/*

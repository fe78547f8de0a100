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

      # The archive comes out of the image's own build, so that both hold the same binary.
      - name: Build the image, the archive and the chart
        run: |
          docker build --file deploy/Dockerfile --target build --tag build .
          docker build --file deploy/Dockerfile --tag "$IMAGE:$VERSION" .
          mkdir release
          docker run --rm build sh -c 'cd target/dist && tar -c ./*.tar.gz' | tar -x -C release
          sed --in-place "s|repository: quarterdeck|repository: $IMAGE|" deploy/chart/values.yaml
          helm package deploy/chart --destination release
          (cd release && sha256sum ./*.t*gz > SHA256SUMS)

      - name: Publish them
        run: |
          echo "$GH_TOKEN" | docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin
          docker push "$IMAGE:$VERSION"
          gh release create "$GITHUB_REF_NAME" --generate-notes release/*

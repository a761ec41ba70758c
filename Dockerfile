# The image holds one static binary and nothing else.
FROM docker.io/library/rust:1-bookworm AS build
RUN apt-get update && apt-get install -y --no-install-recommends clang libelf-dev zlib1g-dev
WORKDIR /src
COPY . .
RUN packaging/build-static /out

# `--build-context binary=dist` takes the binary from `make static`, and skips the build above.
# So does `--platform linux/arm64 --build-context binary=dist/arm64`, after `make arm64`.
FROM scratch AS binary
COPY --from=build /out/kprof /kprof

FROM scratch
COPY --from=binary /kprof /usr/local/bin/kprof
ENV PATH=/usr/local/bin
ENTRYPOINT ["/usr/local/bin/kprof"]
CMD ["agent"]

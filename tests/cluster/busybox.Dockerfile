# Serves as every pod's sandbox, and as the sidecar example's application.
FROM scratch
COPY bin /bin
ENV PATH=/bin
CMD ["/bin/busybox", "sleep", "inf"]

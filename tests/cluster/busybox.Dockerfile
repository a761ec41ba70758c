# Serves as every pod's sandbox, and holds the stock programs that pods run.
FROM scratch
COPY . /
ENV PATH=/bin
CMD ["/bin/busybox", "sleep", "inf"]

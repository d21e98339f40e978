FROM python:3.12.8-slim-bookworm

ENV PYTHONUNBUFFERED=1 PIP_NO_CACHE_DIR=1 MPLCONFIGDIR=/tmp/matplotlib
COPY . /source
RUN pip install --constraint /source/constraints.txt "/source[confluent,msk,parquet,plots,registry]" && rm -r /source

# A number, so that Kubernetes can verify runAsNonRoot.
USER 10001:10001
ENTRYPOINT ["adbandit"]
CMD ["worker"]

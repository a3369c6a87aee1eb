# One image for a Flex Template's launcher and for its workers. Build it from the project's root.
FROM python:3.14-slim

COPY --from=apache/beam_python3.14_sdk:2.79.0 /opt/apache/beam /opt/apache/beam
COPY --from=gcr.io/dataflow-templates-base/python314-template-launcher-base:latest \
    /opt/google/dataflow/python_template_launcher /opt/google/dataflow/python_template_launcher

WORKDIR /template
COPY setup.py pyproject.toml README.md LICENSE ./
COPY requirements requirements
COPY tfr_beam tfr_beam
COPY pipelines pipelines
# The kernels are compiled in pip's isolated build environment, which --constraint does not reach.
RUN TFR_BEAM_WITHOUT_TENSORFLOW=1 pip install --no-cache-dir --constraint requirements/dev.txt --build-constraint requirements/dev.txt .
# Workers must import the installed package, so the source does not stay beside the launchers.
RUN rm -r tfr_beam build
RUN pip check
RUN python -c "from tfr_beam.kernels.ahead import are_current; assert are_current(), 'the kernels were built with other library versions'"

ARG PIPELINE=to_json
ENV FLEX_TEMPLATE_PYTHON_PY_FILE=/template/pipelines/${PIPELINE}.py
ENTRYPOINT ["/opt/apache/beam/boot"]

FROM python:3.12-slim
WORKDIR /app
COPY count.py coins.txt ./
RUN mkdir /orig && sha256sum /app/count.py > /orig/count.sha256

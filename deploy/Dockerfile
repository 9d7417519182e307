FROM node:22.22-bookworm-slim AS build
WORKDIR /app
COPY package.json package-lock.json ./
RUN npm ci --ignore-scripts
COPY . .
RUN node scripts/build.js && npm prune --omit=dev --ignore-scripts

FROM node:22.22-bookworm-slim
WORKDIR /app
COPY --from=build /app/package.json /app/LICENSE ./
COPY --from=build /app/node_modules node_modules
COPY --from=build /app/dist dist
RUN install -d -o node -g node /data
ENV ADVISORSCOPE_HOST=0.0.0.0 ADVISORSCOPE_DATA=/data
# A numeric user id lets Kubernetes verify runAsNonRoot.
USER 1000:1000
EXPOSE 4318
ENTRYPOINT ["node", "/app/dist/main.js"]
CMD ["serve"]

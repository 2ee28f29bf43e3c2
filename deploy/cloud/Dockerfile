# From the repository's root: docker build --file deploy/cloud/Dockerfile --tag holdfast:0.1.0 .
FROM node:24-slim AS build
WORKDIR /opt/holdfast
COPY package.json package-lock.json tsconfig.json ./
RUN npm ci --ignore-scripts
COPY src src
RUN npm run build && npm prune --omit=dev --ignore-scripts

FROM node:24-slim
WORKDIR /opt/holdfast
COPY --from=build /opt/holdfast/package.json ./
COPY --from=build /opt/holdfast/node_modules node_modules
COPY --from=build /opt/holdfast/dist dist
ENTRYPOINT ["node", "/opt/holdfast/dist/cli/holdfast.cjs"]

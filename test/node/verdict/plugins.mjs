// A device plugin, a DRA driver and a CSI driver that hand out nothing. They run in a pod, as real ones do.
import { mkdirSync, rmSync } from 'node:fs';
import { callGrpc, fieldAt, serveGrpc } from '../../support/grpc.mjs';

const ROOT = '/var/lib/kubelet';

function serve(path, methods, streaming) {
  rmSync(path, { force: true });
  return serveGrpc(path, methods, streaming);
}

function register(type, name, version, methods) {
  const path = `${ROOT}/plugins_registry/${name}.sock`;
  const GetInfo = () => ({ 1: type, 2: name, 3: path, 4: version });
  return serve(path, { GetInfo, NotifyRegistrationStatus: () => ({}), ...methods });
}

const camera = {
  GetDevicePluginOptions: () => ({}),
  ListAndWatch: () => ({ 1: ['camera-1', 'camera-2'].map((id) => ({ 1: id, 2: 'Healthy' })) }),
  Allocate: () => ({ 1: {} }),
};
await serve(`${ROOT}/device-plugins/camera.sock`, camera, ['ListAndWatch']);
const registration = { 1: 'v1beta1', 2: 'camera.sock', 3: 'lab.invalid/camera' };
await callGrpc(`${ROOT}/device-plugins/kubelet.sock`, '/v1beta1.Registration/Register', registration);

await register('DRAPlugin', 'dra.lab.invalid', 'v1.DRAPlugin', {
  NodePrepareResources: (request) => ({ 1: { 1: fieldAt(request, 1, 2).toString(), 2: {} } }),
});

await register('CSIPlugin', 'csi.lab.invalid', '1.0.0', {
  NodeGetInfo: () => ({ 1: 'edge' }),
  NodeGetCapabilities: () => ({}),
  NodePublishVolume(request) {
    mkdirSync(fieldAt(request, 4).toString(), { recursive: true });
    return {};
  },
});

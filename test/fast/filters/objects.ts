// Encodes test objects with protobufjs's reflection, which shares no code with the editor under test.
import protobuf from 'protobufjs';

// A field named `inline` is a struct that Go embeds.
const SCHEMA = `
  Meta { string name=1; string namespace=3; string uid=5; string resourceVersion=6; map<string,string> labels=11; map<string,string> annotations=12; }
  Service { Meta metadata=1; ServiceSpec spec=2; }
  ServiceSpec { repeated ServicePort ports=1; string clusterIP=3; string type=4; repeated string clusterIPs=18; repeated string ipFamilies=19; }
  ServicePort { string name=1; string protocol=2; int32 port=3; }
  ConfigMap { Meta metadata=1; map<string,string> data=2; }
  Secret { Meta metadata=1; map<string,bytes> data=2; string type=3; }
  ObjectReference { string name=3; string uid=4; }
  Endpoints { Meta metadata=1; repeated EndpointSubset subsets=2; }
  EndpointSubset { repeated EndpointAddress addresses=1; repeated EndpointAddress notReadyAddresses=2; repeated EndpointPort ports=3; }
  EndpointAddress { string ip=1; ObjectReference targetRef=2; string nodeName=4; }
  EndpointPort { string name=1; int32 port=2; string protocol=3; }
  EndpointSlice { Meta metadata=1; repeated Endpoint endpoints=2; repeated ServicePort ports=3; string addressType=4; }
  Endpoint { repeated string addresses=1; EndpointConditions conditions=2; ObjectReference targetRef=4; map<string,string> deprecatedTopology=5; string nodeName=6; string zone=7; EndpointHints hints=8; }
  EndpointHints { repeated ForZone forZones=1; repeated ForNode forNodes=2; }
  ForZone { string name=1; }
  ForNode { string name=1; }
  Node { Meta metadata=1; NodeStatus status=3; }
  NodeStatus { repeated NodeAddress addresses=5; }
  NodeAddress { string type=1; string address=2; }
  BetaSlice { Meta metadata=1; repeated BetaEndpoint endpoints=2; repeated ServicePort ports=3; string addressType=4; }
  BetaEndpoint { repeated string addresses=1; EndpointConditions conditions=2; ObjectReference targetRef=4; map<string,string> topology=5; string nodeName=6; }
  EndpointConditions { bool ready=1; bool serving=2; bool terminating=3; }
  Pod { Meta metadata=1; PodSpec spec=2; PodStatus status=3; }
  PodSpec { repeated Volume volumes=1; repeated Container containers=2; string serviceAccountName=8; string nodeName=10; bool hostNetwork=11; repeated LocalObjectReference imagePullSecrets=15; repeated Container initContainers=20; repeated EphemeralContainer ephemeralContainers=34; }
  PodStatus { string phase=1; repeated PodCondition conditions=2; string podIP=6; repeated PodIP podIPs=12; }
  PodCondition { string type=1; string status=2; }
  PodIP { string ip=1; }
  LocalObjectReference { string name=1; }
  Container { string name=1; string image=2; repeated EnvVar env=7; string imagePullPolicy=14; repeated EnvFromSource envFrom=19; }
  EphemeralContainer { Container inline=1; string targetContainerName=2; }
  EnvVar { string name=1; string value=2; EnvVarSource valueFrom=3; }
  EnvVarSource { SecretKeySelector configMapKeyRef=3; SecretKeySelector secretKeyRef=4; }
  SecretKeySelector { LocalObjectReference inline=1; string key=2; bool optional=3; }
  EnvFromSource { SecretEnvSource configMapRef=2; SecretEnvSource secretRef=3; }
  SecretEnvSource { LocalObjectReference inline=1; bool optional=2; }
  Volume { string name=1; VolumeSource inline=2; }
  VolumeSource { SecretVolumeSource secret=6; PersistentVolumeClaimVolumeSource persistentVolumeClaim=10; RBDVolumeSource rbd=11; SecretProjection configMap=19; ProjectedVolumeSource projected=26; CSIVolumeSource csi=28; EphemeralVolumeSource ephemeral=29; }
  SecretVolumeSource { string secretName=1; bool optional=4; }
  PersistentVolumeClaimVolumeSource { string claimName=1; }
  RBDVolumeSource { LocalObjectReference secretRef=7; }
  ProjectedVolumeSource { repeated VolumeProjection sources=1; }
  VolumeProjection { SecretProjection secret=1; SecretProjection configMap=3; ServiceAccountTokenProjection serviceAccountToken=4; }
  SecretProjection { LocalObjectReference inline=1; bool optional=4; }
  ServiceAccountTokenProjection { string audience=1; string path=3; }
  CSIVolumeSource { string driver=1; LocalObjectReference nodePublishSecretRef=5; }
  EphemeralVolumeSource { }
  TokenRequest { TokenRequestSpec spec=2; }
  TokenRequestSpec { repeated string audiences=1; BoundObjectReference boundObjectRef=3; }
  BoundObjectReference { string name=3; string uid=4; }
`;

// Every message also gets `future`, which stands for a field of a later Kubernetes.
const messages = SCHEMA.replace(/^ +(\w+) \{/gm, 'message $1 { string future=999;');
export const { root } = protobuf.parse(`edition = "2023"; ${messages}`, { keepCase: true });

export const ENCODINGS = ['json', 'protobuf'] as const;

function embed(type, object) {
  const fields = type.fieldsArray.map((field) => {
    const inner = field.resolve().resolvedType;
    const value = field.name === 'inline' ? { ...object, future: undefined } : object[field.name];
    if (!inner || value === undefined) return [field.name, value];
    return [field.name, field.repeated ? value.map((each) => embed(inner, each)) : embed(inner, value)];
  });
  return Object.fromEntries(fields);
}

/** `object` is written as in JSON. */
export function encode(encoding, kind, object): Buffer {
  if (encoding === 'json') return Buffer.from(JSON.stringify(object));
  const type = root.lookupType(kind);
  return Buffer.from(type.encode(type.fromObject(embed(type, object))).finish());
}

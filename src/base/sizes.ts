export const KIB = 1024;
export const MIB = 1024 * KIB;

export const sizeOf = (parts: readonly Buffer[]): number => parts.reduce((sum, part) => sum + part.length, 0);

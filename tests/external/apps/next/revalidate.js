import { revalidatePath, revalidateTag } from "next/cache";

export async function POST(request) {
  const { tags = [], profile = { expire: 0 }, path, type } = await request.json();
  tags.forEach((tag) => revalidateTag(tag, profile));
  if (path) revalidatePath(path, type);
  return Response.json({ revalidated: true });
}

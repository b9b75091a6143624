declare i32 @llvm.amdgcn.workitem.id.x()
declare i32 @llvm.amdgcn.workitem.id.y()
declare i32 @llvm.amdgcn.workitem.id.z()
declare ptr addrspace(4) @llvm.amdgcn.dispatch.ptr()

; The HSA dispatch packet has the three sizes after its header.
define internal <3 x i32> @block_size() alwaysinline nounwind {
  %packet = call ptr addrspace(4) @llvm.amdgcn.dispatch.ptr()
  %at = getelementptr i8, ptr addrspace(4) %packet, i64 4
  %short = load <3 x i16>, ptr addrspace(4) %at, align 4
  %sizes = zext <3 x i16> %short to <3 x i32>
  ret <3 x i32> %sizes
}

define internal <3 x i32> @workitem_id() alwaysinline nounwind {
  %x = call i32 @llvm.amdgcn.workitem.id.x()
  %y = call i32 @llvm.amdgcn.workitem.id.y()
  %z = call i32 @llvm.amdgcn.workitem.id.z()
  %one = insertelement <3 x i32> poison, i32 %x, i32 0
  %two = insertelement <3 x i32> %one, i32 %y, i32 1
  %all = insertelement <3 x i32> %two, i32 %z, i32 2
  ret <3 x i32> %all
}

declare i32 @llvm.amdgcn.workgroup.id.x()
declare i32 @llvm.amdgcn.workgroup.id.y()

; The workgroup's place in a grid of two axes. The packet counts the grid in workitems.
define internal i32 @workgroup_number() alwaysinline nounwind {
  %packet = call ptr addrspace(4) @llvm.amdgcn.dispatch.ptr()
  %at = getelementptr i8, ptr addrspace(4) %packet, i64 12
  %workitems = load i32, ptr addrspace(4) %at, align 4
  %block = call <3 x i32> @block_size()
  %width = extractelement <3 x i32> %block, i32 0
  %columns = udiv i32 %workitems, %width
  %x = call i32 @llvm.amdgcn.workgroup.id.x()
  %y = call i32 @llvm.amdgcn.workgroup.id.y()
  %rows = mul i32 %y, %columns
  %number = add i32 %rows, %x
  ret i32 %number
}

<?xml version="1.0" encoding="UTF-8"?>
<!-- Shared memory that holds whole images. The default segment is smaller than one 640x480 frame. -->
<profiles xmlns="http://www.eprosima.com">
  <transport_descriptors>
    <transport_descriptor>
      <transport_id>images</transport_id>
      <type>SHM</type>
      <segment_size>16777216</segment_size>
    </transport_descriptor>
  </transport_descriptors>
  <participant profile_name="jmod2" is_default_profile="true">
    <rtps>
      <userTransports><transport_id>images</transport_id></userTransports>
    </rtps>
  </participant>
</profiles>

import java.util.Map;
import org.apache.kafka.common.errors.PolicyViolationException;
import org.apache.kafka.server.policy.CreateTopicPolicy;

/** The limits that hosted services put on a new topic. */
public class HostedPolicy implements CreateTopicPolicy {
    public void validate(RequestMetadata topic) {
        Map<String, String> settings = topic.configs();
        if (topic.topic().startsWith("__")) {
            return;
        }
        if (settings.containsKey("segment.ms")) {
            throw new PolicyViolationException("segment.ms is not for tenants to set");
        }
        if (Long.parseLong(settings.getOrDefault("max.message.bytes", "0")) > 8388608) {
            throw new PolicyViolationException("max.message.bytes may be 8388608 at most");
        }
        if (Long.parseLong(settings.getOrDefault("retention.ms", "0")) > 30 * 86400000L) {
            throw new PolicyViolationException("This plan keeps records for 30 days at most");
        }
    }

    public void configure(Map<String, ?> settings) {}

    public void close() {}
}
